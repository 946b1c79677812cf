AWSTemplateFormatVersion: "2010-09-09"
Description: The launch templates of Oxherd's ray_cluster.yaml, with their roles and security group, in the default VPC

Parameters:
  Bucket:
    Description: The existing bucket that holds the datasets and runs
    Type: String
    AllowedPattern: '[a-z0-9][a-z0-9.-]+[a-z0-9]'
  SshFrom:
    Description: The addresses that may reach the nodes by SSH, such as 203.0.113.7/32
    Type: String
    AllowedPattern: '(\d{1,3}\.){3}\d{1,3}/([89]|[12]\d|3[0-2])'
    ConstraintDescription: must be an IPv4 range no wider than /8
  Image:
    Description: Ubuntu with Python 3.12 to 3.14, and an NVIDIA driver for CUDA 13
    Type: AWS::SSM::Parameter::Value<AWS::EC2::Image::Id>
    Default: /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id

Resources:
  Nodes:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Oxherd nodes
      SecurityGroupIngress:
        - { IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: !Ref SshFrom }

  BetweenNodes:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: !GetAtt Nodes.GroupId
      SourceSecurityGroupId: !GetAtt Nodes.GroupId
      IpProtocol: "-1"

  UseBucket:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:GetBucketLocation, s3:ListBucket, s3:ListBucketMultipartUploads]
            Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}
          - Effect: Allow
            Action: [s3:AbortMultipartUpload, s3:DeleteObject, s3:GetObject, s3:ListMultipartUploadParts, s3:PutObject]
            Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}/*

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{ Effect: Allow, Principal: { Service: ec2.amazonaws.com }, Action: sts:AssumeRole }]
      ManagedPolicyArns: [!Ref UseBucket]

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{ Effect: Allow, Principal: { Service: ec2.amazonaws.com }, Action: sts:AssumeRole }]
      ManagedPolicyArns: [!Ref UseBucket]
      Policies:
        - PolicyName: autoscale
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [ec2:Describe*, ec2:RunInstances]
                Resource: "*"
              - Effect: Allow
                Action: ec2:CreateTags
                Resource: "*"
                Condition: { StringEquals: { ec2:CreateAction: RunInstances } }
              # The launcher tags each node with ray_cluster.yaml's cluster_name.
              - Effect: Allow
                Action: [ec2:CreateTags, ec2:StartInstances, ec2:StopInstances, ec2:TerminateInstances]
                Resource: "*"
                Condition: { StringLike: { aws:ResourceTag/ray-cluster-name: oxherd* } }
              - Effect: Allow
                Action: iam:PassRole
                Resource: !GetAtt WorkerRole.Arn
              # An account's first spot request creates this role.
              - Effect: Allow
                Action: iam:CreateServiceLinkedRole
                Resource: "*"
                Condition: { StringEquals: { iam:AWSServiceName: spot.amazonaws.com } }

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [!Ref WorkerRole]

  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [!Ref HeadRole]

  Worker:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateName: oxherd-worker
      LaunchTemplateData:
        ImageId: !Ref Image
        IamInstanceProfile: { Arn: !GetAtt WorkerProfile.Arn }
        SecurityGroupIds: [!GetAtt Nodes.GroupId]
        MetadataOptions: { HttpTokens: required }
        BlockDeviceMappings: [{ DeviceName: /dev/sda1, Ebs: { VolumeSize: 200, VolumeType: gp3, Encrypted: true } }]

  Head:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateName: oxherd-head
      LaunchTemplateData:
        ImageId: !Ref Image
        IamInstanceProfile: { Arn: !GetAtt HeadProfile.Arn }
        SecurityGroupIds: [!GetAtt Nodes.GroupId]
        MetadataOptions: { HttpTokens: required }
        BlockDeviceMappings: [{ DeviceName: /dev/sda1, Ebs: { VolumeSize: 200, VolumeType: gp3, Encrypted: true } }]
